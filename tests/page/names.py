HTML_NAME = """<img src=x onerror="alert(1)"> <b>A&B</b> #?/+%"""
