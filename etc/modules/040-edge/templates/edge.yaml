routers:
{% for project in values.projects %}
  - id: edge-{{ project }}
    project_id: {{ project }}
{% endfor %}
aggregates:
  - name: large
    hosts: {{ values.largeHosts }}
