"""@task
@queue
@workers 2
@retryDelay 10ms
@env DJANGO_SETTINGS_MODULE=shop.settings
"""

import runner.django


class Worker(runner.django.Worker):
    pass
