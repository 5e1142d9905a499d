FROM python:3.11-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE prefect.yaml ./
COPY quorabust quorabust
COPY flows flows
COPY tasks tasks
RUN pip install --no-cache-dir --constraint constraints.txt ".[postgres]"
COPY infra/provision.py infra/roles.sql /infra/
COPY infra/s3 /infra/s3

RUN useradd --create-home quorabust && install --directory --owner quorabust /project
USER quorabust
WORKDIR /project
# By default Prefect copies its pages into its own package, which this user can't write to.
ENV PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/quorabust/prefect-ui \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
