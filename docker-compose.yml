# docs/deployment.md goes from a clone to a first forecast.
name: itocast

x-itocast: &itocast
  image: itocast:local
  build:
    context: .
    args: [BASE_IMAGE, TORCH_INDEX]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  itocast:
    <<: *itocast
    restart: unless-stopped
    # Longer than a request's deadline, so that the queue drains.
    stop_grace_period: 40s
    ports:
      - "${ITOCAST_PUBLISH:-127.0.0.1:8000}:8000"
    environment:
      ITOCAST_DATABASE_URL: postgresql://itocast@database/itocast
      # Apart from the URL, so that it needs no escaping.
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?Put a POSTGRES_PASSWORD in .env}
      ITOCAST_WORKERS:
      ITOCAST_RETENTION_DAYS:
      ITOCAST_QUEUE:
      ITOCAST_DEADLINE_SECONDS:
      ITOCAST_MAX_BODY_BYTES:
      ITOCAST_POLL_SECONDS:
      ITOCAST_LOG_LEVEL:
    volumes:
      - models:/models:ro
    networks: [default, store]
    depends_on:
      database:
        condition: service_healthy

  database:
    image: postgres:15-bookworm
    restart: unless-stopped
    # A failed statement's details can quote a row.
    command: [postgres, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_USER: itocast
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    networks: [store]
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, itocast]
      interval: 2s
      retries: 30

  train:
    <<: *itocast
    profiles: [training]
    command: [train, spec.toml, events.csv, --out, /models/trained]
    working_dir: /input
    volumes:
      - models:/models
      - "${ITOCAST_INPUT:-./data}:/input:ro"
    network_mode: none
    healthcheck:
      disable: true

networks:
  store:
    internal: true

volumes:
  models:
  database:
