# Readies any glibc 2.28+ image for cibuildwheel, whether it has a Python or not.
#
# The Pythons and tools are mounted at /wheelmatrix when a job runs. They are the ones that the
# local engine uses, so both engines share compiled objects, and this layer holds links alone.
ARG BASE
FROM ${BASE}
ARG PYTHON
USER 0
RUN rm -rf /opt/python /usr/local/bin/manylinux-interpreters \
 && mkdir -p /opt/python /usr/local/bin \
 && ln -s /wheelmatrix/tools /opt/python/cp39-cp39 \
 && ln -sfn /wheelmatrix/venv "/opt/python/${PYTHON}" \
 && for tool in tar which; do \
      command -v "$tool" >/dev/null || ln -s "/wheelmatrix/tools/bin/$tool" /usr/local/bin/; \
    done \
 && { [ -x /bin/bash ] || ln -s /wheelmatrix/tools/bin/bash /bin/bash; }
ENTRYPOINT []
