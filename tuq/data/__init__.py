"""Users' tables: reading, encoding, writing, and a model that predicts from one."""
