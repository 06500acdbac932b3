apiVersion: 1

providers:
  - name: topicroute
    folder: topicroute
    type: file
    options:
      # The folder that has router.json.
      path: $TOPICROUTE_DASHBOARDS
