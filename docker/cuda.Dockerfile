# NVIDIA's own CUDA packages on a manylinux image, for `toolchain: image` with no `image:`.
ARG BASE
FROM ${BASE}
ARG VERSION
COPY Dockerfile ca.pe[m] /etc/wheelmatrix/
RUN set -e; . /etc/os-release; \
    [ ! -f /etc/wheelmatrix/ca.pem ] || echo sslcacert=/etc/wheelmatrix/ca.pem >> /etc/dnf/dnf.conf; \
    release="rhel${VERSION_ID%%.*}"; machine=$(uname -m | sed s/aarch64/sbsa/); v=$(echo "$VERSION" | tr . -); \
    dnf -y install dnf-plugins-core; \
    dnf config-manager --add-repo \
      "https://developer.download.nvidia.com/compute/cuda/repos/$release/$machine/cuda-$release.repo"; \
    case $VERSION in 11.*) gcc=11;; 12.[0-3]) gcc=12;; *) gcc=13;; esac; \
    dnf -y install "cuda-compiler-$v" "cuda-libraries-devel-$v" "gcc-toolset-$gcc-gcc-c++"; \
    ln -s "/opt/rh/gcc-toolset-$gcc/root/usr" /opt/host-gcc; \
    dnf clean all
ENV PATH=/opt/host-gcc/bin:/usr/local/cuda-${VERSION}/bin:${PATH}
