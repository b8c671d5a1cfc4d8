"""The built-in checks: destructive shell, SQL, file and URL calls, and credentials in arguments.

They evaluate argument text and local file paths. They execute nothing and open no connections.
"""
