"""Policy files from other files: importing and int8."""
