apiVersion: 1
providers:
  - name: betahat
    type: file
    options:
      path: /etc/grafana/dashboards
