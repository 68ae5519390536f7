const docs = document.getElementById("docs");

SwaggerUIBundle({
  domNode: docs,
  url: docs.dataset.description,
  defaultModelsExpandDepth: -1,
  docExpansion: "none", // of a long list, Swagger UI draws only the part in view
  filter: true, // the browser's own search finds only the rows in view
  validatorUrl: null, // the default asks swagger.io
  // With this header, "Try it out" works on the login of the pages, without a token.
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = docs.dataset.csrf;
    return request;
  },
});
