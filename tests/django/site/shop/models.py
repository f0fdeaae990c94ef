from django.db import models


class Event(models.Model):
    """Something that a task did, or a signal that was sent."""

    subject = models.TextField()
    text = models.TextField()


def note(subject, text):
    Event.objects.create(subject=subject, text=text)


def noted(subject):
    return list(Event.objects.filter(subject=subject).order_by("id").values_list("text", flat=True))
