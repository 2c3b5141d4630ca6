ARG BUILD_IMAGE=rust:1-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
ENV CARGO_PROFILE_RELEASE_STRIP=true
RUN cargo build --release --locked && mkdir /data

FROM ${RUN_IMAGE}
# The slim image has no CAs, and the agents need them for object stores and for coordinators with public certificates.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/ddlgate-server /src/target/release/ddlgate /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /data
# So that a volume for the access file is the user's too.
COPY --from=build --chown=65532:65532 /data /etc/ddlgate
USER 65532:65532
ENV DDLGATE_LISTEN=0.0.0.0:7450 DDLGATE_DATA_DIR=/data
VOLUME /data
EXPOSE 7450
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["ddlgate-server", "health"]
CMD ["ddlgate-server"]
