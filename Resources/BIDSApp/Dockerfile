# UNTESTED: this image has never been built or run. It is for the CPU.
#
# From the repository's root:
#   docker build -f Resources/BIDSApp/Dockerfile -t thinslice .
#   docker run --rm -u "$(id -u):$(id -g)" -v "$PWD/cohort:/data:ro" -v "$PWD/thin:/out" thinslice /data /out participant

# onnxruntime has no build for Python 3.15 yet.
FROM python:3.14-slim
COPY pyproject.toml README.md LICENSE.txt /src/
COPY thinslice /src/thinslice
RUN pip install --no-cache-dir /src && rm -r /src
ENTRYPOINT ["thinslice", "batch"]
