"""The pages, in Chromium. These tests share one browser and one runner."""
