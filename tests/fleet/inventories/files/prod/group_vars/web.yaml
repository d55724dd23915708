---
# Nothing yet.
