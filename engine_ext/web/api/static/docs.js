const docs = document.getElementById("docs");

SwaggerUIBundle({
  domNode: docs,
  url: docs.dataset.description,
  defaultModelsExpandDepth: -1,
  validatorUrl: null, // the default asks swagger.io
  // With this header, "Try it out" works on the login of the pages, without a token.
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = docs.dataset.csrf;
    return request;
  },
});
