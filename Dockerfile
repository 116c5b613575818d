ARG BUILD_IMAGE=rust:1.95-slim-trixie
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends build-essential nasm pkg-config \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches spare later builds the dependencies, which take nearly all of the time.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --workspace --bin cordon \
 && install -s target/release/cordon /usr/local/bin/cordon

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      7zip ca-certificates clamav-daemon clamav-freshclam ffmpeg libarchive-tools \
      libheif-examples libheif-plugin-dav1d libheif-plugin-libde265 \
      libraw-bin libtiff-tools lzop tini \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10001 cordon \
 && useradd --uid 10001 --gid 10001 --home-dir /data --no-create-home --shell /usr/sbin/nologin cordon \
 && install -d -o cordon -g cordon -m 0700 /data
COPY --from=build /usr/local/bin/cordon /usr/local/bin/cordon
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/cordon/

# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
ENV CORDON_DATA_DIR=/data CORDON_SERVER__LISTEN=0.0.0.0:8443
WORKDIR /data
VOLUME /data
EXPOSE 8443
# The first start downloads the signatures and the model.
HEALTHCHECK --interval=30s --timeout=15s --start-period=10m CMD ["cordon", "health"]
# tini reaps the helper programs that a killed decoder leaves behind.
ENTRYPOINT ["tini", "--", "cordon"]
CMD ["serve", "--no-secrets"]
