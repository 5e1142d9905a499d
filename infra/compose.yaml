# python infra/stack.py --secrets
# PROJECT_DIR=/path/to/your/project docker compose --file infra/compose.yaml up --detach
name: quorabust

x-image: &image
  build:
    context: ..
    dockerfile: infra/Dockerfile

x-s3: &s3
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-worker: &worker
  <<: *image
  restart: unless-stopped
  environment:
    <<: *s3
    AWS_ACCESS_KEY_ID: worker
    AWS_SECRET_ACCESS_KEY: ${WORKER_S3_KEY:?run stack.py --secrets}
    PWD: /project
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: quorabust:${PREFECT_PASSWORD:?}
    QUORABUST_HOME: /home/quorabust/workspace
    QUORABUST_REGISTRY_URL: postgresql://worker:${WORKER_DB_PASSWORD:?}@postgres/quorabust
    QUORABUST_DECISION_LOG_URL: postgresql://worker:${WORKER_DB_PASSWORD:?}@postgres/quorabust
    QUORABUST_STORE_URL: s3://quorabust/store
    QUORABUST_WEBHOOK_URL: ${QUORABUST_WEBHOOK_URL:-}
  volumes: ["${PROJECT_DIR:?set it to the folder with your prefect.yaml}:/project:ro"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run stack.py --secrets}
    ports: ["127.0.0.1:5433:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 2s
      retries: 30

  minio:
    build:
      context: .
      dockerfile: Dockerfile.minio
    restart: unless-stopped
    command: [minio, server, /data]
    environment:
      MINIO_ROOT_USER: quorabust
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?run stack.py --secrets}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
      MINIO_CALLHOME_ENABLE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/cluster"]
      interval: 2s
      retries: 30

  provision:
    <<: *image
    command: [python, /infra/provision.py]
    environment:
      <<: *s3
      AWS_ACCESS_KEY_ID: quorabust
      AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}
      WORKER_S3_KEY: ${WORKER_S3_KEY:?run stack.py --secrets}
      APPROVER_S3_KEY: ${APPROVER_S3_KEY:?run stack.py --secrets}
      READER_S3_KEY: ${READER_S3_KEY:?run stack.py --secrets}
      ADMIN_DB_URL: postgresql://postgres:${POSTGRES_PASSWORD:?}@postgres/postgres
      PREFECT_DB_PASSWORD: ${PREFECT_DB_PASSWORD:?run stack.py --secrets}
      WORKER_DB_PASSWORD: ${WORKER_DB_PASSWORD:?run stack.py --secrets}
      APPROVER_DB_PASSWORD: ${APPROVER_DB_PASSWORD:?run stack.py --secrets}
      READER_DB_PASSWORD: ${READER_DB_PASSWORD:?run stack.py --secrets}
    depends_on:
      postgres: { condition: service_healthy }
      minio: { condition: service_healthy }

  prefect:
    <<: *image
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${PREFECT_DB_PASSWORD:?}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: quorabust:${PREFECT_PASSWORD:?run stack.py --secrets}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen("http://127.0.0.1:4200/api/health")
      interval: 3s
      retries: 60
    depends_on:
      provision: { condition: service_completed_successfully }

  worker:
    <<: *worker
    command: [prefect, worker, start, --pool, quorabust, --type, process, --install-policy, never]
    depends_on:
      prefect: { condition: service_healthy }

  watchdog:
    <<: *worker
    command: [quorabust, watch]
    depends_on:
      provision: { condition: service_completed_successfully }

volumes:
  postgres:
  minio:
