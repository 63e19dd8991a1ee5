services:
  harnessd:
    build: .
    ports: ["127.0.0.1:8123:8123"]
    volumes: ["./config:/config:ro"]
    environment:
      HARNESSD_CONFIG: /config/harnessd.yaml
      HARNESSD_DATABASE_URL: postgres://harnessd:${POSTGRES_PASSWORD:-harnessd}@postgres/harnessd
      HARNESSD_AUTH: none
    stop_grace_period: 35s
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: harnessd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-harnessd}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, harnessd]
      interval: 2s
      retries: 30

volumes:
  postgres:
