#!/bin/sh
# Sets what installing packages can undo, so it runs again after `noeta-sandbox build --apt`.
set -eu

# The container runs as the workspace's owner, who may be any uid and has no capabilities. The
# daemon adds that uid to /etc/passwd, which is safe only while no setuid program reads the file.
chmod 0666 /etc/passwd /etc/group
find / -xdev -type f -perm /6000 -exec chmod ug-s {} +

# pip installs under $HOME when it cannot write to dist-packages, so root must not be able to.
rm -f /usr/lib/python3.*/EXTERNALLY-MANAGED
chmod 0555 /usr/local/lib/python3.*/dist-packages
