# From the repository's root: docker build --file deploy/Dockerfile --tag betahat .
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY requirements requirements
RUN python -m venv /opt/betahat \
    && /opt/betahat/bin/pip install --no-cache-dir -r requirements/run.txt -r requirements/extras.txt
COPY . .
RUN /opt/betahat/bin/pip install --no-cache-dir --no-deps --no-build-isolation . \
    && install -m 755 deploy/docker/entrypoint /opt/betahat/bin/entrypoint \
    && mkdir /opt/betahat/kernels
RUN NUMBA_CACHE_DIR=/tmp/kernels /opt/betahat/bin/entrypoint /opt/betahat/bin/python deploy/docker/compile_kernels.py \
    && cp -R /tmp/kernels/. /opt/betahat/kernels \
    && chmod -R a+rX /opt/betahat

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp betahat \
    && install -d -o betahat -g betahat /var/lib/betahat
COPY --from=build /opt/betahat /opt/betahat
ENV PATH=/opt/betahat/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    MPLCONFIGDIR=/tmp/matplotlib \
    BETAHAT_HOST=0.0.0.0 \
    BETAHAT_STORE=/var/lib/betahat/store
USER 10001:10001
EXPOSE 50051 8080
# The gRPC port opens only once the server is ready, and this works with or without TLS.
HEALTHCHECK --interval=10s --start-period=30s CMD ["bash", "-c", "</dev/tcp/127.0.0.1/${BETAHAT_PORT:-50051}"]
ENTRYPOINT ["entrypoint"]
CMD ["betahat", "serve"]
