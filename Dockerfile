FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# The caches spare a second build the dependencies.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked --bin harnessd && cp target/dist/harnessd /usr/local/bin/

FROM debian:bookworm-slim AS server
# The certificates are for providers and Postgres, curl is for the health check, and tini reaps what tools leave behind.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /data harnessd
COPY --from=build /usr/local/bin/harnessd /usr/local/bin/
USER 10001
WORKDIR /data
ENV HARNESSD_LISTEN=0.0.0.0:8123 HARNESSD_LOG_FORMAT=json
EXPOSE 8123
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:8123/ready"]
ENTRYPOINT ["tini", "--", "harnessd"]
CMD ["serve"]

# For a `sandbox` backend, with compose.sandbox.yaml. Commands see this image's /usr, so their programs go here.
FROM server AS sandbox
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git nodejs npm python3 python3-pip python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o harnessd -g harnessd /data/workspaces
USER 10001

# The last stage is what a build without `--target` gives.
FROM server
