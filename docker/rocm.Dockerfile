# AMD's own ROCm packages on a manylinux image, for a ROCm that cannot be downloaded, and for `toolchain: image`.
ARG BASE
FROM ${BASE}
ARG REPOSITORY
ARG KEY
ARG PACKAGES
ARG ROOT
COPY rocm.sh ca.pe[m] /etc/wheelmatrix/
RUN sh /etc/wheelmatrix/rocm.sh "$REPOSITORY" "$KEY" "$PACKAGES"
# AMD's packages leave this step to whoever installs them. The import test needs it.
RUN echo "${ROOT}/lib" >/etc/ld.so.conf.d/rocm.conf && ldconfig
ENV PATH=${ROOT}/bin:${PATH}
