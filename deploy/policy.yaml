# The first rule that matches a job gives its limits. docs/node.md lists the keys.
rules:
  - user: root
    job: maintenance
    quota: none
  - job: sweep-*
    quota: 8GiB
    burst: 10GiB
    grace: 2m
  - namespace: [research, staging]
    quota: 50%
  # Any other job is recorded when it passes 90% of a card, and is refused nothing.
  - quota: 90%
    on-quota: warn
