# docker build -t highwaynet .                     CUDA: refuses to serve without a GPU
# docker build -t highwaynet:cpu --target cpu .    CPU
#
# Neither has PyTorch or a compiler. The CUDA one needs an NVIDIA driver of 580 or later on the host.
# --build-arg BASE=IMAGE names another base, which needs Python 3.11 or later and apt-get.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# For the fused operator. Only the built library reaches the images.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/highway && /opt/highway/bin/pip install --constraint constraints.txt ".[otel]"
# An install goes on without the operator if it fails to build, and an image must not.
RUN ls /opt/highway/lib/*/site-packages/highwaynet/bundle/runtime/native/highway_stack.*.so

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
# The server writes no file but a prediction log, so the root may be read-only.
# For that log, mount a volume that this user can write to.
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
# Where GKE mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
