# docker build -t highwaynet .                     CUDA: refuses to serve without a GPU
# docker build -t highwaynet:cpu --target cpu .    CPU
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/highway && /opt/highway/bin/pip install --constraint constraints.txt .

# The GPU build of onnxruntime also runs on a CPU, but it is several times the size.
FROM build AS build-cpu
RUN version=$(sed -n 's/^onnxruntime-gpu==//p' constraints.txt) \
    && /opt/highway/bin/pip uninstall --yes onnxruntime-gpu \
    && /opt/highway/bin/pip install --no-deps "onnxruntime==$version"

FROM build AS build-cuda
RUN /opt/highway/bin/pip install --constraint constraints.txt --constraint deploy/constraints-cuda.txt ".[cuda]"

FROM ${BASE} AS runtime
RUN useradd --uid 10001 --no-create-home highway && mkdir /models
ENV PATH=/opt/highway/bin:$PATH PYTHONDONTWRITEBYTECODE=1 HIGHWAY_HOST=0.0.0.0 HIGHWAY_PORT=8000
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python3", "-m", "highwaynet.cli.healthcheck"]
ENTRYPOINT ["highway"]
CMD ["serve", "/models"]

FROM runtime AS cpu
COPY --from=build-cpu /opt/highway /opt/highway
ENV HIGHWAY_DEVICE=cpu

FROM runtime AS cuda
COPY --from=build-cuda /opt/highway /opt/highway
ENV HIGHWAY_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
