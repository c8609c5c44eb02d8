# The provisioner. From the top of the checkout: docker build -f k8s/Dockerfile -t TAG .
# It must work with the classic builder too: no heredocs and no RUN --mount.
ARG BASE_IMAGE=debian:trixie-slim
FROM ${BASE_IMAGE}
USER root

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates passwd python3 python3-pip python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv --without-pip /opt/provisioner \
 && useradd --uid 10001 --no-create-home --home-dir /tmp provisioner

# Dependencies come first, so that a change to the code does not install them again.
WORKDIR /src
COPY pyproject.toml requirements.lock ./
RUN python3 -c 'import tomllib; \
project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], *project["optional-dependencies"]["serve"], sep="\n")' >needed.txt \
 && pip --python /opt/provisioner/bin/python install --no-cache-dir \
        --constraint requirements.lock --requirement needed.txt

COPY . .
RUN pip --python /opt/provisioner/bin/python install --no-cache-dir --no-deps .

ENV PATH=/opt/provisioner/bin:${PATH} HOME=/tmp LANG=C.UTF-8
WORKDIR /
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["noeta-sandbox"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8080"]
