# Three daemons with a broker and a database, to try on one machine. From this folder:
#   export MOORAGE_PASSWORD=$(openssl rand -hex 16)
#   docker compose up --build --wait
#   docker compose exec daemon moorage status
name: moorage

x-moorage: &moorage
  build:
    context: ../..
    dockerfile: etc/deploy/Containerfile
  init: true
  environment:
    OS_DEFAULT__TRANSPORT_URL: rabbit://moorage:${MOORAGE_PASSWORD:?choose a password}@broker/
    OS_OSLO_MESSAGING_RABBIT__RABBIT_QUORUM_QUEUE: "true"
    OS_MOORAGE_DATABASE__CONNECTION: postgresql://moorage:${MOORAGE_PASSWORD}@database/moorage

services:
  broker:
    image: rabbitmq:4.2
    hostname: broker
    environment:
      RABBITMQ_DEFAULT_USER: moorage
      RABBITMQ_DEFAULT_PASS: ${MOORAGE_PASSWORD}
    volumes: [broker:/var/lib/rabbitmq]

  database:
    image: postgres:15
    environment:
      POSTGRES_USER: moorage
      POSTGRES_PASSWORD: ${MOORAGE_PASSWORD}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, moorage]
      interval: 2s
      retries: 30

  schema:
    <<: *moorage
    command: [moorage, db, sync]
    depends_on:
      database: {condition: service_healthy}

  daemon:
    <<: *moorage
    restart: unless-stopped
    stop_grace_period: 75s
    deploy: {replicas: 3}
    depends_on:
      broker: {condition: service_started}
      schema: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9797/healthcheck')"]
      interval: 10s
      start_period: 60s

volumes:
  broker:
  database:
