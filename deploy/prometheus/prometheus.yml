global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts and the dashboard know the server by this job's name.
  - job_name: betahat
    authorization:
      credentials_file: betahat/token
    static_configs:
      - targets: ["betahat:8080"]
