"""Two senders to compare with: a relay that stores nothing, and Celery with Redis and requests."""
