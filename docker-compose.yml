# `docker compose up` runs a coordinator. `docs/demo/crash` adds a MariaDB chain, breaks it, and shows it heal.
# `docker compose --profile debezium up` adds a copy from your connector's topics; docs/debezium.md has its variables.
# `docker compose --profile cluster up node-1 node-2 node-3` runs three nodes instead.

x-ddlgate: &ddlgate
  build:
    context: .
    args:
      BUILD_IMAGE: ${BUILD_IMAGE:-rust:1-bookworm}
      RUN_IMAGE: ${RUN_IMAGE:-debian:bookworm-slim}
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *ddlgate
  profiles: [cluster]

x-node-environment: &node-environment
  DDLGATE_PEERS: 1=node-1:7450,2=node-2:7450,3=node-3:7450
  DDLGATE_ALLOW_UNAUTHENTICATED: "true"
  DDLGATE_HTTP_LISTEN: 0.0.0.0:7451

x-copy: &copy
  <<: *ddlgate
  profiles: [debezium]
  # The image's check is for a coordinator.
  healthcheck:
    disable: true
  # A large transaction waits there.
  volumes: [/data]

x-copy-environment: &copy-environment
  DDLGATE_ENDPOINT: ddlgate:7450
  DDLGATE_FEED: ${FEED:-debezium}
  DDLGATE_PASSWORD: ${DDLGATE_PASSWORD:-}
  TMPDIR: /data

x-mariadb: &mariadb
  image: ${MARIADB_IMAGE:-mariadb:10.11}
  profiles: [demo]
  networks: [demo]
  user: mysql
  entrypoint: [bash, /demo/server]

services:
  ddlgate:
    <<: *ddlgate
    environment:
      # Only this host and these containers can reach it. Before you publish it further, see docs/access.md.
      DDLGATE_ALLOW_UNAUTHENTICATED: "true"
      DDLGATE_HTTP_LISTEN: 0.0.0.0:7451
    ports:
      - 127.0.0.1:${DDLGATE_PORT:-7450}:7450
      - 127.0.0.1:${DDLGATE_HTTP_PORT:-7451}:7451
    networks: [default, demo]
    volumes:
      - data:/data

  node-1:
    <<: *node
    environment: { <<: *node-environment, DDLGATE_NODE_ID: "1" }
    ports: ["127.0.0.1:${DDLGATE_PORT_1:-7461}:7450", "127.0.0.1:${DDLGATE_HTTP_PORT_1:-7471}:7451"]
    volumes: ["node-1:/data"]
  node-2:
    <<: *node
    environment: { <<: *node-environment, DDLGATE_NODE_ID: "2" }
    ports: ["127.0.0.1:${DDLGATE_PORT_2:-7462}:7450", "127.0.0.1:${DDLGATE_HTTP_PORT_2:-7472}:7451"]
    volumes: ["node-2:/data"]
  node-3:
    <<: *node
    environment: { <<: *node-environment, DDLGATE_NODE_ID: "3" }
    ports: ["127.0.0.1:${DDLGATE_PORT_3:-7463}:7450", "127.0.0.1:${DDLGATE_HTTP_PORT_3:-7473}:7451"]
    volumes: ["node-3:/data"]

  # The chain a -> b -> c. Each gets its server id, its own name, and its source.
  a:
    <<: *mariadb
    command: ["1", a]
    volumes: ["./docs/demo:/demo:ro", "mariadb-a:/var/lib/mysql"]
  b:
    <<: *mariadb
    command: ["2", b, a]
    volumes: ["./docs/demo:/demo:ro", "mariadb-b:/var/lib/mysql"]
  c:
    <<: *mariadb
    command: ["3", c, b]
    volumes: ["./docs/demo:/demo:ro", "mariadb-c:/var/lib/mysql"]

  # The producer, and a guard for each replica that it finds.
  agents:
    <<: *ddlgate
    profiles: [demo]
    networks: [demo]
    healthcheck:
      disable: true
    environment:
      DDLGATE_ENDPOINT: ddlgate:7450
      DDLGATE_CONFIG: /data/ddlgate.toml
      DDLGATE_PASSWORD: demo
    command:
      - sh
      - -ec
      - |
        test -s /data/ddlgate.toml || ddlgate init --feed demo --from earliest --allow-host b,c mysql://ddlgate@a:3306
        exec ddlgate run
    volumes: [/data]

  debezium-producer:
    <<: *copy
    command: ddlgate agent binlog
    environment:
      <<: *copy-environment
      DDLGATE_SOURCE: ${SOURCE:-}
  debezium-copy:
    <<: *copy
    command: ddlgate agent apply --tier copy --format debezium
    environment:
      <<: *copy-environment
      DDLGATE_SOURCE: ${TOPICS:-}
      DDLGATE_CONNECT: ${CONNECT:-}
      DDLGATE_TARGET: ${TARGET:-}

networks:
  demo:
    internal: true

volumes:
  data:
  node-1:
  node-2:
  node-3:
  mariadb-a:
  mariadb-b:
  mariadb-c:
