# From the top of the checkout:
#   docker build -f deploy/Dockerfile --target serve -t playfield-serve .    only serves: no emulator, ROMs, PyAV or torch
#   docker build -f deploy/Dockerfile --target env -t playfield-env .        also plays and evaluates
#   docker build -f deploy/Dockerfile --target train -t playfield-train .    also trains
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/playfield && /opt/playfield/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM build AS build-serve
RUN /opt/playfield/bin/pip uninstall --yes ale-py av gymnasium

FROM build AS build-train
RUN /opt/playfield/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[train]"

FROM python:3.11-slim AS runtime
RUN useradd --uid 10001 playfield && chown playfield /srv
USER 10001
WORKDIR /srv
ENV PATH=/opt/playfield/bin:$PATH
ENTRYPOINT ["playfield"]

FROM runtime AS train
COPY --from=build-train /opt/playfield /opt/playfield

FROM runtime AS env
COPY --from=build /opt/playfield /opt/playfield

FROM runtime AS serve
COPY --from=build-serve /opt/playfield /opt/playfield
