"""Alembic runs this, inside a transaction of `Database.for_serving`."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
