FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin harnessd

FROM debian:bookworm-slim
# The certificates are for providers and Postgres, and curl is for the health check.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data harnessd
COPY --from=build /src/target/release/harnessd /usr/local/bin/harnessd
USER 10001
WORKDIR /data
ENV HARNESSD_LISTEN=0.0.0.0:8123
EXPOSE 8123
HEALTHCHECK --interval=10s --timeout=3s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8123/ok"]
ENTRYPOINT ["harnessd"]
CMD ["serve"]
