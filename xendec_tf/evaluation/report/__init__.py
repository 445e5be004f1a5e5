"""The HTML report: `figures` computes plain data, and `page` shows it through the templates."""
