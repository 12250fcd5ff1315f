"""What the tests share: real servers, a project to run, and waiting."""
