"""From YAML to the model, with an error that names the line of any mistake."""
