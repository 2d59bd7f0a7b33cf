# One machine with PostgreSQL, Prometheus and Grafana. See docs/deploy.md.
name: betahat

x-betahat: &betahat
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: ["/tmp:mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    BETAHAT_STORE: postgresql://betahat@postgres/betahat
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/compose/.env}
    BETAHAT_AUTH: "true"
    # There is no TLS here, so the ports are published on loopback only.
    BETAHAT_INSECURE: "true"
  depends_on:
    postgres: { condition: service_healthy }

services:
  betahat:
    <<: *betahat
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    init: true
    stop_grace_period: 35s
    restart: unless-stopped

  # Makes the token that Prometheus scrapes with, once.
  monitor-token:
    <<: *betahat
    command:
      - sh
      - -c
      - >-
        cd /var/lib/betahat && test -s token
        || betahat token create "prometheus-$$(date +%s)" --role monitor >token
    volumes: ["monitor-token:/var/lib/betahat"]
    healthcheck: { disable: true }

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: betahat
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/compose/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets up a new database listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, betahat]
      interval: 2s
      retries: 30
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/betahat/alerts.yml:/etc/prometheus/alerts.yml:ro
      - monitor-token:/etc/prometheus/betahat:ro
      - prometheus:/prometheus
    depends_on:
      monitor-token: { condition: service_completed_successfully }
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/compose/.env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ../grafana/datasources.yml:/etc/grafana/provisioning/datasources/betahat.yml:ro
      - ../grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/betahat.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/betahat.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  grafana:
  monitor-token:
  postgres:
  prometheus:
