# Built by `noeta-sandbox build --base`. Both arguments are image ids.
ARG OURS
ARG BASE

FROM ${OURS} AS bundle
USER root
RUN PYTHONPATH=/opt/noeta-sandbox/lib /usr/bin/python3 -m noeta_sandbox_tools.image.browser_bundle

# Nothing runs in the base, so its release, its packages and its user do not matter.
FROM ${BASE}
COPY --from=bundle /opt/noeta-sandbox/browser /opt/noeta-sandbox/browser
