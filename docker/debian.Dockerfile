# Debian's own CUDA or ROCm packages, for an `image:` of your own:
#
#   docker build -f docker/debian.Dockerfile -t rocm-5.7 \
#     --build-arg BASE=debian:trixie --build-arg PACKAGES="hipcc libamdhip64-dev" docker
#
# bookworm has CUDA 11.8 (nvidia-cuda-toolkit) and ROCm 5.2, and trixie has ROCm 5.7.
ARG BASE
FROM ${BASE}
ARG PACKAGES
RUN sed -i -E 's/^(deb .*|Components:) main$/\1 main contrib non-free non-free-firmware/' \
      $(find /etc/apt -name '*.list' -o -name '*.sources') \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends g++ make ${PACKAGES} \
 && apt-get clean && rm -rf /var/lib/apt/lists/*
