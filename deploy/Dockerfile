# From the repository's root:
#
#   docker build -f deploy/Dockerfile -t descant:0.1.0 .
#   docker build -f deploy/Dockerfile -t descant:0.1.0-cuda --target cuda .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3
WORKDIR /source
COPY . .
RUN archive=$(scripts/release.sh) && mkdir /opt/descant && tar -xzf "$archive" --strip-components=1 -C /opt/descant

FROM python:3.11-slim-bookworm AS nvrtc
RUN pip install --no-deps --target /opt/nvrtc nvidia-cuda-nvrtc-cu12==12.8.93

FROM debian:bookworm-slim AS cpu
# "ffmpeg" for video, and "espeak-ng" for Piper's other languages. Both are under the GPL.
ARG PACKAGES=""
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /nonexistent descant \
    && install -d -o descant -g descant /data/descant/voices /models /cache
COPY --from=build /opt/descant /opt/descant
ENV PATH=/opt/descant/bin:$PATH XDG_DATA_HOME=/data HF_HOME=/models XDG_CACHE_HOME=/cache
USER 10001
EXPOSE 8000
ENTRYPOINT ["engine"]
CMD ["serve", "--config", "/opt/descant/deploy/replica.toml", "--listen", "0.0.0.0:8000"]

# NVIDIA's container runtime brings the driver.
FROM cpu AS cuda
COPY --from=nvrtc /opt/nvrtc /opt/nvrtc
ENV DESCANT_NVRTC=/opt/nvrtc NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is the default.
FROM cpu
