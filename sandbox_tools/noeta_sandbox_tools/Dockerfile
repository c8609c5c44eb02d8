# Built by `noeta-sandbox build`, whose context is this file beside the two packages copied below.
# It must work with the classic builder too: no heredocs and no RUN --mount.
ARG BASE_IMAGE=debian:trixie-slim
FROM ${BASE_IMAGE}
USER root

# Playwright's driver needs libatomic1. The fonts cover Latin, Chinese and colour emoji.
# The last line is for the runtime below, and for the egress proxy, which runs from this image too.
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get upgrade -y \
 && apt-get install -y --no-install-recommends \
        bash ca-certificates coreutils curl findutils git poppler-utils procps ripgrep \
        bzip2 file jq less netbase openssh-client patch rsync sqlite3 sudo unzip wget xz-utils zip \
        g++ gcc libc6-dev make pkg-config \
        python3 python3-dev python3-pip python3-venv python-is-python3 nodejs npm \
        chromium-headless-shell libatomic1 \
        fonts-liberation fonts-noto-color-emoji fonts-wqy-microhei \
        busybox-static patchelf socat squid \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*

# Our libraries stay off the user's sys.path, so that neither can break the other. Nobody can
# write bytecode at run time, and without it the daemon takes more than twice as long to start.
RUN /usr/bin/python3 -m pip install --no-cache-dir --root-user-action=ignore \
        --target /opt/noeta-sandbox/lib h11==0.16.0 playwright==1.66.1 \
 && /usr/bin/python3 -m pip install --no-cache-dir --root-user-action=ignore \
        --break-system-packages uv==0.13.15 \
 && /usr/bin/python3 -m compileall -q /usr/lib/python3.*

# What is injected into users' own images.
COPY lib/noeta_sandbox_tools/image/bundle.py /tmp/
RUN /usr/bin/python3 /tmp/bundle.py /opt/noeta-sandbox/runtime && rm /tmp/bundle.py

COPY lib/noeta_sandbox_tools/image/seal.sh lib/noeta_sandbox_tools/image/npm.sh /tmp/
# Skills folders are mounted at their paths on the host, which may be below /root.
RUN groupadd --non-unique --gid 1000 agent \
 && useradd --non-unique --uid 1000 --gid 1000 --no-create-home --shell /bin/bash agent \
 && install -d -o 1000 -g 1000 -m 0777 /workspace /home/agent /var/lib/noeta-sandbox \
 && chmod 0755 /root \
 && install /tmp/npm.sh /usr/local/bin/npm && ln -s npm /usr/local/bin/npx \
 && sh /tmp/seal.sh && rm /tmp/*.sh \
 && echo 'prefix=${HOME}/.local' >>/etc/npmrc && echo prefix=/usr/local >/root/.npmrc \
 && git config --system safe.directory '*'

ENV HOME=/home/agent LANG=C.UTF-8 PATH=/home/agent/.local/bin:${PATH}
WORKDIR /workspace
EXPOSE 8080
ENTRYPOINT ["/usr/bin/python3", "-I", "-S", "/opt/noeta-sandbox/lib/noeta_sandbox_tools/launch.py"]
CMD ["daemon"]

COPY lib /opt/noeta-sandbox/lib
RUN /usr/bin/python3 -I -m compileall -q /opt/noeta-sandbox/lib/noeta_sandbox_* \
 && mkdir /opt/noeta-sandbox/runtime/site \
 && cp -a /opt/noeta-sandbox/lib/h11 /opt/noeta-sandbox/lib/noeta_sandbox_tools \
        /opt/noeta-sandbox/runtime/site
USER 1000:1000
