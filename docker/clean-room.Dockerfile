# glibc, the oldest libstdc++ and a shell, all from conda-forge; wheelmatrix assembles root/.
# It stands in for the manylinux image where that cannot be pulled, and wheels are imported in it.
FROM scratch
COPY root/ /
ENV PATH=/usr/local/bin:/usr/bin
RUN mkdir -p /etc /root /tmp && chmod 1777 /tmp \
 && echo 'hosts: files dns' > /etc/nsswitch.conf \
 && echo 'root:x:0:0::/root:/bin/bash' > /etc/passwd \
 && echo 'root:x:0:' > /etc/group
CMD ["/bin/bash"]
