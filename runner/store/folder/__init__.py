"""The files beside the database: who may use them, and how processes find and wake each other."""
