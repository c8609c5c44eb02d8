#!/bin/sh
# Starts the bundled browser, in an environment that was set up for the image's own programs.
root=${0%/*}
unset LD_AUDIT LD_LIBRARY_PATH LD_PRELOAD GCONV_PATH LOCPATH OPENSSL_CONF OPENSSL_MODULES
unset NODE_OPTIONS NODE_PATH PLAYWRIGHT_NODEJS_PATH PWDEBUG SELENIUM_REMOTE_URL
unset FONTCONFIG_FILE FONTCONFIG_SYSROOT
export FONTCONFIG_PATH="$root/fontconfig" PATH="$root/chromium:$PATH"
exec "$root/python/bin/python3" -I -S -X utf8 "$root/site/noeta_sandbox_tools/launch.py" browser "$@"
