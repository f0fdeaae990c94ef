"""The ways to send. To add one, write a module here with a subclass of `sender.Sender`, and list it in `table.py`."""
