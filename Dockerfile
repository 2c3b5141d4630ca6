ARG BUILD_IMAGE=rust:1-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && mkdir /data

FROM ${RUN_IMAGE}
COPY --from=build /src/target/release/ddlgate-server /src/target/release/ddlgate /usr/local/bin/
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV DDLGATE_LISTEN=0.0.0.0:7450 DDLGATE_DATA_DIR=/data
VOLUME /data
EXPOSE 7450
CMD ["ddlgate-server"]
