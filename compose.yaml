# docs/deploying.md says how to write .env. POSTGRES_PASSWORD goes into a URL, so keep it to letters and digits.
#
#   docker compose up                     one node, on 127.0.0.1:8123
#   docker compose --profile cluster up   a second, and a proxy for both on 127.0.0.1:8080

x-node: &node
  build: .
  restart: unless-stopped
  # Provider keys, and whatever else the config names.
  env_file: .env
  environment:
    HARNESSD_CONFIG: /config/harnessd.yaml
    HARNESSD_DATABASE_URL: postgres://harnessd:${POSTGRES_PASSWORD:?set it in .env}@postgres/harnessd
    HARNESSD_ADMIN_KEY: ${HARNESSD_ADMIN_KEY:?set it in .env}
    HARNESSD_SECRET_KEY: ${HARNESSD_SECRET_KEY:?set it in .env}
  volumes: ["./config:/config:ro"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # `runs.shutdown_grace`, and time to hand the runs back.
  stop_grace_period: 35s
  depends_on:
    postgres: {condition: service_healthy}

services:
  harnessd:
    <<: *node
    ports: ["127.0.0.1:8123:8123"]

  harnessd-2:
    <<: *node
    profiles: [cluster]

  # nginx looks the nodes up as it starts. After one is recreated, run `docker compose exec proxy nginx -s reload`.
  proxy:
    image: nginx:1.28-alpine
    profiles: [cluster]
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ulimits: {nofile: 65536}
    depends_on:
      harnessd: {condition: service_healthy}
      harnessd-2: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: harnessd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, harnessd]
      interval: 2s
      retries: 30

volumes:
  postgres:
