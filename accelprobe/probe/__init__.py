"""The public questions: each joins the stages before it, from the machine to an answer."""
