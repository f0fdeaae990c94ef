"""Starts the steps that name other tasks: @after, @needs, @afterFailure and @finally."""
