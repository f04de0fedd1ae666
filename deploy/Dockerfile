# From the top of the checkout:
#   docker build -f deploy/Dockerfile --target serve -t playfield-serve .    serves and plays; no torch
#   docker build -f deploy/Dockerfile --target train -t playfield-train .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/playfield && /opt/playfield/bin/pip install --no-cache-dir -c /source/constraints.txt /source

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

FROM runtime AS serve
COPY --from=build /opt/playfield /opt/playfield
