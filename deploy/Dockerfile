# Build from the repository's root:  docker build -f deploy/Dockerfile -t tarry .
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS build
# Such as "tracing".
ARG EXTRAS
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/tarry \
    && /opt/tarry/bin/pip install --quiet --no-cache-dir --only-binary :all: -c constraints.txt \
        ".${EXTRAS:+[$EXTRAS]}"

FROM ${BASE}
# The base image has no bytecode, and a read-only root could never write any.
RUN python3 -c "import compileall, os; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2)" \
    && useradd --uid 10001 --user-group --home-dir /tmp --no-create-home tarry
COPY --from=build /opt/tarry /opt/tarry
ENV PATH=/opt/tarry/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TARRY_INGEST__HOST=0.0.0.0 \
    TARRY_MONITOR__HOST=0.0.0.0
# tarry.toml and the automations go here.
WORKDIR /app
USER 10001:10001
ENTRYPOINT ["tarry"]
