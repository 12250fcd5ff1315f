apiVersion: 1
providers:
  - name: Tarry
    type: file
    options:
      # Mount deploy/grafana/dashboards here.
      path: /var/lib/grafana/dashboards
