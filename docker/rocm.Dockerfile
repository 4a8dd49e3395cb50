# AMD's own ROCm packages on a manylinux image, for `toolchain: image` with no `image:`.
ARG BASE
FROM ${BASE}
ARG VERSION
COPY Dockerfile ca.pe[m] /etc/wheelmatrix/
RUN set -e; . /etc/os-release; \
    [ ! -f /etc/wheelmatrix/ca.pem ] || echo sslcacert=/etc/wheelmatrix/ca.pem >> /etc/dnf/dnf.conf; \
    printf '%s\n' '[rocm]' 'name=ROCm' 'gpgcheck=1' \
      "baseurl=https://repo.radeon.com/rocm/rhel${VERSION_ID%%.*}/${VERSION}/main" \
      'gpgkey=https://repo.radeon.com/rocm/rocm.gpg.key' > /etc/yum.repos.d/rocm.repo; \
    dnf -y install rocm-hip-runtime-devel; \
    dnf clean all
ENV PATH=/opt/rocm/bin:${PATH}
